"""An `ensure` step: observe, compare, and act only on the difference."""
