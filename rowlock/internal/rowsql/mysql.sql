-- Counts the rows that were locked, twice over: none is skipped, so they are also
-- those that match. The arguments are the table, the condition, and nothing or NOWAIT.
SELECT count(*), count(*) FROM %[1]s WHERE %[2]s FOR UPDATE %[3]s
