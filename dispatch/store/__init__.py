"""The one source of truth: tables, the moves as SQL, queries, blobs and migrations.

A move is a function of a Transaction. A query is a function of a Connection.
"""
