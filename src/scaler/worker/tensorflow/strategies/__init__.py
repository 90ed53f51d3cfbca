"""Where variables live and gradients meet. `base.Strategy` says what each one decides."""
