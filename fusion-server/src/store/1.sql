-- Times are Unix nanoseconds. A step is the first time on the tracker's grid at which the server had something.

-- Rules, zones and the like, as JSON.
CREATE TABLE documents (key TEXT PRIMARY KEY, body TEXT NOT NULL) STRICT;

-- Each start and stop of the server, and each change of its nodes or air, as JSON.
CREATE TABLE changes (id INTEGER PRIMARY KEY, step_ns INTEGER NOT NULL, body TEXT NOT NULL) STRICT;
CREATE INDEX starts ON changes (step_ns) WHERE body ->> 'change' = 'start';

-- A tyto.v1.Page of reports that came by step_ns, and whose corrected times lie in the second from time_ns.
CREATE TABLE observations (
    id INTEGER PRIMARY KEY, time_ns INTEGER NOT NULL, step_ns INTEGER NOT NULL, body BLOB NOT NULL
) STRICT;
CREATE INDEX observations_by_time ON observations (time_ns);

-- The sequence numbers that one boot of a node had delivered when its last report was stored, as a tyto.v1.ServerMessage.
CREATE TABLE receipts (
    node TEXT NOT NULL, boot INTEGER NOT NULL, step_ns INTEGER NOT NULL, body BLOB NOT NULL, PRIMARY KEY (node, boot)
) STRICT, WITHOUT ROWID;

-- A tyto.v1.Page of tracks, filed as the observations are.
CREATE TABLE tracks (
    id INTEGER PRIMARY KEY, time_ns INTEGER NOT NULL, step_ns INTEGER NOT NULL, body BLOB NOT NULL
) STRICT;
CREATE INDEX tracks_by_time ON tracks (time_ns);

-- The latest revision of each tyto.v1.Event.
CREATE TABLE events (cursor INTEGER PRIMARY KEY, id TEXT NOT NULL, time_ns INTEGER NOT NULL, body BLOB NOT NULL) STRICT;
CREATE INDEX events_by_id ON events (id);
CREATE INDEX events_by_time ON events (time_ns);

-- The latest revision of each tyto.v1.Alert, and whether it is open or ongoing.
CREATE TABLE alerts (
    id INTEGER PRIMARY KEY, cursor INTEGER NOT NULL, time_ns INTEGER NOT NULL, body BLOB NOT NULL,
    is_unsettled INTEGER NOT NULL DEFAULT 0
) STRICT;
CREATE INDEX alerts_by_cursor ON alerts (cursor);
CREATE INDEX unsettled_alerts ON alerts (cursor) WHERE is_unsettled;
CREATE INDEX alerts_by_time ON alerts (time_ns);

-- The alerts that have yet to reach a webhook or a broker.
CREATE TABLE deliveries (id INTEGER PRIMARY KEY, target TEXT NOT NULL, body BLOB NOT NULL) STRICT;
