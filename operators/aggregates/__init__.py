"""The aggregate functions, and the table of groups that every aggregating operator keeps."""
