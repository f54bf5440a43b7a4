"""Running a flow's operators on Ray. Nothing imports this unless it is asked for."""
