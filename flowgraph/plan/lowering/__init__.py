"""From a bound SELECT to nodes, one clause after another. The entry is `select.lower`."""
