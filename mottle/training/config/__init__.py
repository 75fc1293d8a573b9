"""BlockSchedule settings into what a run needs: presets, budgets, memory and refused combinations."""
