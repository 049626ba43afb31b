from freshcall.cli.main import main

main()
