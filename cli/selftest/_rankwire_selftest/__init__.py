"""The checks of `rankwire selftest`, for Python 3.8 and later.

They know rankwire only as a user does, by running the command, and share no code with it. So a
mistake there is not repeated here. selftest.c starts main.py and makes the report.
"""
