"""The values that every stage shares: rows, filters, outcomes, losses and the fitted state."""
