"""From arguments to a Result: request, plan, operands, then each method checked and timed."""
