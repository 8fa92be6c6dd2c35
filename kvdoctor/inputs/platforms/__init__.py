"""Tools that deploy engines from files of their own."""
