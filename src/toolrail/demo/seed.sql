-- A fictional shop. Running this twice changes nothing, as two processes may both find the file empty.
BEGIN IMMEDIATE;

CREATE TABLE IF NOT EXISTS customers (id TEXT PRIMARY KEY, name TEXT, email TEXT, address TEXT);
CREATE TABLE IF NOT EXISTS orders (
    id TEXT PRIMARY KEY, customer TEXT, status TEXT, item TEXT, placed_on TEXT, cents INTEGER, tracking TEXT
);
CREATE TABLE IF NOT EXISTS tickets (
    number INTEGER PRIMARY KEY, key TEXT UNIQUE, customer TEXT, order_id TEXT,
    category TEXT, priority TEXT, summary TEXT, status TEXT
);
CREATE TABLE IF NOT EXISTS notes (number INTEGER PRIMARY KEY, key TEXT UNIQUE, ticket INTEGER, text TEXT);
CREATE TABLE IF NOT EXISTS refunds (
    number INTEGER PRIMARY KEY, key TEXT UNIQUE, order_id TEXT, cents INTEGER, reason TEXT
);

INSERT OR IGNORE INTO customers VALUES
    ('CUST-00123', 'Erika Mustermann', 'erika@example.org', '12 Sample Street, Exampleton'),
    ('CUST-00456', 'John Doe', 'john@example.org', '34 Placeholder Road, Testville'),
    ('CUST-00789', 'Mario Rossi', 'mario@example.org', '56 Fiction Lane, Mocktown');

INSERT OR IGNORE INTO orders VALUES
    ('ORD-088412', 'CUST-00123', 'delivered', 'Ceramic table lamp', '2026-11-30', 8990, 'PKG-7H2K9'),
    ('ORD-090177', 'CUST-00123', 'shipped', 'Linen tablecloth', '2026-12-14', 4250, 'PKG-3M8Q1'),
    ('ORD-071203', 'CUST-00123', 'delivered', 'Set of six glasses', '2026-08-03', 3600, 'PKG-5T4W6'),
    ('ORD-089020', 'CUST-00456', 'delivered', 'Espresso machine', '2026-12-04', 34900, 'PKG-9B6D2'),
    ('ORD-090354', 'CUST-00456', 'paid', 'Coffee grinder', '2026-12-17', 7900, NULL),
    ('ORD-087655', 'CUST-00789', 'delivered', 'Wool blanket', '2026-11-21', 12000, 'PKG-2F7N4'),
    ('ORD-086001', 'CUST-00789', 'cancelled', 'Oak shelf', '2026-11-02', 15500, NULL);

INSERT OR IGNORE INTO tickets VALUES
    (1000, 'seed', 'CUST-00123', 'ORD-071203', 'damaged_item', 'normal', 'One glass was chipped.', 'resolved');
INSERT OR IGNORE INTO refunds VALUES
    (5000, 'seed-1', 'ORD-086001', 15500, 'Cancelled before shipping.'),
    (5001, 'seed-2', 'ORD-071203', 600, 'One glass was chipped.');

PRAGMA user_version = 1;
COMMIT;
