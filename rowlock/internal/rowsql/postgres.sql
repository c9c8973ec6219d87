-- Counts the rows that match and those of them that were locked. The arguments
-- are the table, the condition, and nothing or SKIP LOCKED. NOWAIT would abort the
-- caller's transaction, and FOR UPDATE would hold up inserts that refer to the row.
SELECT
    (SELECT count(*) FROM (SELECT FROM %[1]s WHERE %[2]s LIMIT 2) AS matched),
    (SELECT count(*) FROM (SELECT FROM %[1]s WHERE %[2]s LIMIT 2 FOR NO KEY UPDATE %[3]s) AS locked)
