"""Render table and plot records. No module here knows a result class.

`table_records`, `plot_records`, `tables` and `formatting` import neither statsmodels nor
Matplotlib. Import the other modules lazily.
"""
