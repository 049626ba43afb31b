"""`freshcall demo`"""

import typer

app = typer.Typer(add_completion=False)


@app.callback(invoke_without_command=True)
def demo(context: typer.Context) -> None:
    """See freshcall at work on a small shop, through the real proxy and a real MCP client."""
    if context.invoked_subcommand is None:
        from freshcall.shop.tour import run

        run()


@app.command()
def home() -> None:
    """See an action refused on an outdated read, in a simulated home."""
    from freshcall.cli.demo_home import run

    run()
