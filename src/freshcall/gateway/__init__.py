"""What programs touch: the `Gateway`, its decorators and config, and the drivers that carry out its flows."""
