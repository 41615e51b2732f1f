-- Times are seconds since the epoch, by this server's clock. Documents are JSON in text columns, because
-- jsonb cannot hold every string. Each function is one statement to its caller, so a client that freezes
-- holds no lock, and a pooler needs no session.

CREATE TABLE store (id text NOT NULL, version integer NOT NULL);
INSERT INTO store VALUES (gen_random_uuid(), 1);

CREATE SEQUENCE revisions;

CREATE FUNCTION clock() RETURNS float8 LANGUAGE sql AS $$ SELECT date_part('epoch', clock_timestamp()) $$;

-- One for each Stack, Operation and delivery. `Row` in rows.py explains the columns.
CREATE TABLE records (
    namespace text COLLATE "C",
    kind text COLLATE "C",
    name text COLLATE "C",
    revision bigint NOT NULL,
    lender text,
    receipt text,
    receipt_revision bigint,
    is_unconfirmed boolean NOT NULL,
    gone_at float8,
    expires_at float8,
    inbox text COLLATE "C",
    alias text COLLATE "C",
    operation text,
    status text,
    opened_at float8,
    is_failed boolean NOT NULL,
    needs_person boolean NOT NULL,
    is_shown boolean NOT NULL,
    shown_in text,
    lane text COLLATE "C",
    position bigint,
    is_waiting boolean NOT NULL,
    scale text COLLATE "C",
    version numeric,
    due_at float8,
    claimed_by text,
    PRIMARY KEY (namespace, kind, name)
) WITH (autovacuum_vacuum_scale_factor = 0.02);
CREATE INDEX records_stacks ON records (namespace, name) WHERE kind = 'Stack';
CREATE INDEX records_open ON records (namespace, inbox, lane, position) WHERE opened_at IS NOT NULL;
CREATE INDEX records_due ON records (namespace, is_shown, due_at) WHERE due_at IS NOT NULL;
CREATE INDEX records_hidden ON records (namespace, inbox, is_failed, receipt_revision) WHERE needs_person;
CREATE INDEX records_shown ON records (namespace, inbox, is_failed) WHERE is_shown;
CREATE INDEX records_versions ON records (namespace, lane, scale, version) WHERE version IS NOT NULL;
CREATE INDEX records_aliases ON records (namespace, alias) WHERE alias IS NOT NULL;
CREATE INDEX records_going ON records (gone_at) WHERE gone_at IS NOT NULL AND operation IS NOT NULL;
CREATE INDEX records_expiring ON records (expires_at) WHERE expires_at IS NOT NULL AND operation IS NULL;

-- What belongs to a record and is seldom read: its archives, or the message of a dead letter.
CREATE TABLE pages (
    namespace text COLLATE "C",
    kind text COLLATE "C",
    name text COLLATE "C",
    page text,
    content text NOT NULL,
    PRIMARY KEY (namespace, kind, name, page),
    FOREIGN KEY (namespace, kind, name) REFERENCES records ON DELETE CASCADE
);

-- Its row is also the lock on an Inbox's lanes and on its count.
CREATE TABLE inboxes (
    namespace text COLLATE "C",
    inbox text COLLATE "C",
    pending integer NOT NULL DEFAULT 0,
    revision bigint NOT NULL DEFAULT 0,  -- counts the commits that changed its records
    was_marked boolean NOT NULL DEFAULT false,
    missed_mark jsonb,  -- a mark in its status that this store had not reached
    claimed_by text,
    claimed_until float8 NOT NULL DEFAULT 0,
    PRIMARY KEY (namespace, inbox)
) WITH (fillfactor = 20);

-- Small documents that are written by compare-and-swap: bookmarks, and the shares of a Connection's limits.
CREATE TABLE notes (
    namespace text COLLATE "C",
    kind text COLLATE "C",
    name text COLLATE "C",
    revision bigint NOT NULL,
    content text NOT NULL,
    PRIMARY KEY (namespace, kind, name)
) WITH (fillfactor = 20);

CREATE TABLE namespaces (name text PRIMARY KEY, uid text NOT NULL, has_past boolean NOT NULL DEFAULT false);

-- Applies each change whose record still has the revision that it names, where 0 stands for none.
-- `claim` has the columns that give the caller a row whose turn has come.
CREATE FUNCTION write(changes jsonb, claim jsonb) RETURNS json LANGUAGE plpgsql
SET search_path FROM CURRENT SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    blank CONSTANT records := jsonb_populate_record(NULL::records, '{"revision": 0, "is_unconfirmed": false,
        "is_failed": false, "needs_person": false, "is_shown": false, "is_waiting": false}');
    change jsonb;
    was records;
    will records;
    locked record;
    counts jsonb := '{}';  -- of pending rows, by namespace and Inbox
    counted text;
    opens integer;
    left_lanes jsonb := '[]';
    results jsonb[] := '{}';
    woken json[] := '{}';
BEGIN
    IF current_setting('synchronous_commit') = 'off' THEN
        PERFORM set_config('synchronous_commit', 'on', true);
    END IF;
    FOR locked IN
        SELECT DISTINCT namespace COLLATE "C", inbox COLLATE "C"
        FROM jsonb_to_recordset(changes) AS (namespace text, inbox text) WHERE inbox IS NOT NULL ORDER BY 1, 2
    LOOP
        INSERT INTO inboxes (namespace, inbox, revision) VALUES (locked.namespace, locked.inbox, 1)
        ON CONFLICT (namespace, inbox) DO UPDATE SET revision = inboxes.revision + 1
        RETURNING counts || jsonb_build_object(namespace || '/' || inbox, pending) INTO counts;
    END LOOP;

    FOR change IN SELECT jsonb_array_elements(changes) LOOP
        SELECT * INTO was FROM records
        WHERE namespace = change->>'namespace' AND kind = change->>'kind' AND name = change->>'name';
        IF NOT FOUND THEN
            was := blank;
        END IF;
        IF was.revision <> (change->>'revision')::bigint THEN
            results := results || '"stale"'::jsonb;
            CONTINUE;
        END IF;
        will := jsonb_populate_record(was, change);
        counted := will.namespace || '/' || will.inbox;
        opens := (will.opened_at IS NOT NULL)::integer - (was.opened_at IS NOT NULL)::integer;
        IF (counts->>counted)::integer >= (change->>'max_pending')::integer THEN
            results := results || '"full"'::jsonb;
            CONTINUE;
        END IF;
        will.revision := nextval('revisions');
        IF change ? 'receipt' THEN
            will.receipt_revision := will.revision;
        END IF;
        IF opens = 1 AND will.lane IS NOT NULL THEN
            will.position := will.revision;
            will.is_waiting := EXISTS (
                SELECT FROM records
                WHERE namespace = will.namespace AND inbox = will.inbox AND lane = will.lane
                    AND opened_at IS NOT NULL
            );
            IF will.is_waiting AND change ? 'if_waiting' THEN
                will := jsonb_populate_record(will, change->'if_waiting');
            END IF;
        END IF;

        IF was.revision = 0 THEN
            INSERT INTO records VALUES (will.*) ON CONFLICT DO NOTHING;
        ELSE
            UPDATE records SET
                revision = will.revision, lender = will.lender, receipt_revision = will.receipt_revision,
                -- A large value that is left alone is not written again.
                receipt = CASE WHEN change ? 'receipt' THEN will.receipt ELSE receipt END,
                operation = CASE WHEN change ? 'operation' THEN will.operation ELSE operation END,
                is_unconfirmed = will.is_unconfirmed, gone_at = will.gone_at, expires_at = will.expires_at,
                inbox = will.inbox, alias = will.alias, status = will.status, opened_at = will.opened_at,
                is_failed = will.is_failed, needs_person = will.needs_person, is_shown = will.is_shown,
                shown_in = will.shown_in, lane = will.lane, position = will.position,
                is_waiting = will.is_waiting, scale = will.scale, version = will.version,
                due_at = will.due_at, claimed_by = will.claimed_by
            WHERE namespace = was.namespace AND kind = was.kind AND name = was.name
                AND revision = was.revision;
        END IF;
        IF NOT FOUND THEN
            results := results || '"stale"'::jsonb;
            CONTINUE;
        END IF;

        IF change ? 'pages' THEN
            DELETE FROM pages
            WHERE namespace = will.namespace AND kind = will.kind AND name = will.name
                AND change->'pages' ? page;
            INSERT INTO pages SELECT will.namespace, will.kind, will.name, key, value
            FROM jsonb_each_text(change->'pages') WHERE value IS NOT NULL;
        END IF;
        IF opens <> 0 THEN
            counts := counts || jsonb_build_object(counted, (counts->>counted)::integer + opens);
        END IF;
        IF opens = -1 AND was.lane IS NOT NULL THEN
            left_lanes := left_lanes || jsonb_build_array(jsonb_build_array(was.namespace, was.inbox, was.lane));
        END IF;
        results := results || jsonb_build_array(will.revision, will.position, will.is_waiting);
    END LOOP;

    FOR change IN SELECT jsonb_array_elements(left_lanes) LOOP
        SELECT * INTO was FROM records
        WHERE namespace = change->>0 AND inbox = change->>1 AND lane = change->>2 AND opened_at IS NOT NULL
        ORDER BY position LIMIT 1 FOR UPDATE;
        CONTINUE WHEN NOT FOUND OR NOT was.is_waiting;
        -- Whoever holds it already finds the new revision when it lets go.
        will := CASE
            WHEN was.is_shown THEN jsonb_populate_record(was, jsonb_build_object('due_at', clock()))
            WHEN was.claimed_by IS NULL THEN jsonb_populate_record(was, claim)
            ELSE was END;
        UPDATE records
        SET is_waiting = false, revision = nextval('revisions'), due_at = will.due_at, claimed_by = will.claimed_by
        WHERE namespace = was.namespace AND kind = was.kind AND name = was.name RETURNING * INTO will;
        woken := woken || to_json(will);
    END LOOP;

    FOR locked IN SELECT * FROM jsonb_each_text(counts) LOOP
        UPDATE inboxes SET pending = locked.value::integer
        WHERE namespace = split_part(locked.key, '/', 1) AND inbox = split_part(locked.key, '/', 2)
            AND pending <> locked.value::integer;
    END LOOP;
    RETURN json_build_object('results', results, 'woken', woken);
END $$;

-- Compares each Inbox with the mark in its status, and claims those that nobody looks after.
CREATE FUNCTION check_inboxes(marks jsonb, replica text, lease float8) RETURNS json LANGUAGE plpgsql
SET search_path FROM CURRENT AS $$
DECLARE
    store_id CONSTANT text := (SELECT id FROM store);
    asked record;
    known inboxes;
    missed jsonb;
    may_claim boolean;
    results json[] := '{}';
BEGIN
    FOR asked IN
        SELECT * FROM jsonb_to_recordset(marks) AS (namespace text, inbox text, mark jsonb, is_waived boolean)
        ORDER BY namespace COLLATE "C", inbox COLLATE "C"
    LOOP
        SELECT * INTO known FROM inboxes WHERE namespace = asked.namespace AND inbox = asked.inbox;
        IF NOT FOUND THEN
            INSERT INTO inboxes (namespace, inbox) VALUES (asked.namespace, asked.inbox) ON CONFLICT DO NOTHING;
            SELECT * INTO known FROM inboxes WHERE namespace = asked.namespace AND inbox = asked.inbox;
        END IF;
        -- Once missed, a mark stays so, however far the revision gets, and also if its Inbox is made anew.
        missed := CASE
            WHEN asked.is_waived THEN NULL
            WHEN asked.mark IS NULL THEN known.missed_mark
            WHEN asked.mark = known.missed_mark OR asked.mark->>'id' IS DISTINCT FROM store_id
                OR coalesce((asked.mark->>'revision')::bigint, 0) > known.revision THEN asked.mark
            END;
        IF missed IS DISTINCT FROM known.missed_mark
            OR (asked.mark IS NOT NULL AND missed IS NULL AND NOT known.was_marked) THEN
            UPDATE inboxes
            SET missed_mark = missed, was_marked = was_marked OR (asked.mark IS NOT NULL AND missed IS NULL)
            WHERE namespace = asked.namespace AND inbox = asked.inbox RETURNING * INTO known;
        END IF;
        may_claim := asked.mark IS NOT NULL AND missed IS NULL
            AND (known.claimed_by = replica OR known.claimed_until < clock());
        IF may_claim AND known.claimed_until < clock() + lease * 0.7 THEN
            UPDATE inboxes SET claimed_by = replica, claimed_until = clock() + lease
            WHERE namespace = asked.namespace AND inbox = asked.inbox
                AND (claimed_by = replica OR claimed_until < clock());
            SELECT * INTO known FROM inboxes WHERE namespace = asked.namespace AND inbox = asked.inbox;
        END IF;
        results := results || json_build_object(
            'namespace', known.namespace, 'inbox', known.inbox, 'was_marked', known.was_marked,
            'is_behind', missed IS NOT NULL, 'revision', known.revision,
            'is_ours', coalesce(may_claim AND known.claimed_by = replica, false)
        );
    END LOOP;
    RETURN to_json(results);
END $$;

-- Notes which namespace has this name now. A disposable one starts with nothing of the one before it.
CREATE FUNCTION enter_namespace(entered text, its_uid text, is_disposable boolean) RETURNS void
LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
    INSERT INTO namespaces (name, uid) VALUES (entered, its_uid) ON CONFLICT DO NOTHING;
    UPDATE namespaces SET uid = its_uid, has_past = true WHERE name = entered AND uid <> its_uid;
    IF NOT (FOUND AND is_disposable) THEN
        RETURN;
    END IF;
    PERFORM FROM inboxes WHERE namespace = entered ORDER BY inbox FOR UPDATE;
    DELETE FROM records WHERE namespace = entered AND lender IS NULL;
    DELETE FROM notes WHERE namespace = entered;
    UPDATE inboxes SET pending = (
        SELECT count(*) FROM records
        WHERE namespace = entered AND records.inbox = inboxes.inbox AND opened_at IS NOT NULL
    ) WHERE namespace = entered;
END $$;
