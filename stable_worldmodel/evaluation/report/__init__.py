"""Results for people: the verdict, tables, figures and the HTML page."""
