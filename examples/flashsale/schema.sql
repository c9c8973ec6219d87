CREATE TABLE IF NOT EXISTS flashsale_stock (
    item      text PRIMARY KEY,
    remaining integer NOT NULL,
    version   integer NOT NULL DEFAULT 0
)
