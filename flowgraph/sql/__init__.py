"""The SQL front end: from the text of a script to plans."""
