/* What a catalog is in the database. docs/internals/formats.md describes the tables.
 *
 * The statements are functions there, so that the server keeps their plans without any state in the
 * session. They rule out every plan but a walk of the index, whatever the statistics say. */
#include "base/clock.h"
#include "store/catalog/postgres_state.h"
#include "store/catalog/tables.h"

#define BY_INDEX                                                                                   \
    " SET enable_seqscan = off SET enable_bitmapscan = off SET enable_hashjoin = off"              \
    " SET enable_mergejoin = off SET jit = off SET plan_cache_mode = force_generic_plan"

static const char tables[] =
    "CREATE SCHEMA tensorwell;"
    "CREATE TABLE tensorwell.store(version bigint NOT NULL, id bytea NOT NULL);"
    "CREATE TABLE tensorwell.objects(bucket bigint, size bigint NOT NULL, key bytea,"
    "  record bytea NOT NULL, PRIMARY KEY(bucket, key));"
    "CREATE TABLE tensorwell.tallies(bucket bigint NOT NULL, rows bigint NOT NULL,"
    "  bytes bigint NOT NULL, commits bigint NOT NULL) WITH (fillfactor = 20);"
    "CREATE INDEX ON tensorwell.tallies(bucket);"
    "CREATE TABLE tensorwell.receipts(nonce bytea PRIMARY KEY, committed boolean NOT NULL,"
    "  at timestamptz NOT NULL DEFAULT now());"
    "CREATE TABLE tensorwell.runs(name text PRIMARY KEY,"
    "  since timestamptz NOT NULL DEFAULT clock_timestamp());";

static const char reading[] =
    /* A restore of the files or a failover changes the first part, and a restore of a dump the
     * others. */
    "CREATE FUNCTION tensorwell.run() RETURNS text LANGUAGE plpgsql STABLE AS $$ BEGIN"
    "  RETURN (SELECT concat_ws(' ', extract(epoch FROM pg_postmaster_start_time()), tableoid,"
    "    xmin, pg_relation_filenode('tensorwell.store')) FROM tensorwell.store);"
    " END $$;"

    "CREATE FUNCTION tensorwell.run_seconds() RETURNS bigint LANGUAGE plpgsql AS $$ BEGIN"
    "  INSERT INTO tensorwell.runs VALUES(tensorwell.run()) ON CONFLICT DO NOTHING;"
    "  RETURN (SELECT floor(extract(epoch FROM clock_timestamp() - since)) FROM tensorwell.runs"
    "    WHERE name = tensorwell.run());"
    " END $$;"

    "CREATE FUNCTION tensorwell.find(b bigint, k bytea) RETURNS bytea"
    " LANGUAGE plpgsql STABLE" BY_INDEX " AS $$ BEGIN"
    "  RETURN (SELECT record FROM tensorwell.objects WHERE bucket = b AND key = k);"
    " END $$;"

    "CREATE FUNCTION tensorwell.find_all(bs bigint[], ks bytea[]) RETURNS TABLE(n bigint, r bytea)"
    " LANGUAGE plpgsql STABLE" BY_INDEX " AS $$ BEGIN"
    "  RETURN QUERY SELECT w.place, o.record FROM unnest(bs, ks) WITH ORDINALITY w(b, k, place),"
    "    LATERAL (SELECT record FROM tensorwell.objects WHERE bucket = b AND key = k LIMIT 1) o;"
    " END $$;"

    "CREATE FUNCTION tensorwell.scan(b bigint, low bytea, high bytea, most bigint)"
    " RETURNS TABLE(k bytea, r bytea) LANGUAGE plpgsql STABLE" BY_INDEX
    " SET enable_sort = off AS $$ BEGIN"
    "  RETURN QUERY SELECT key, record FROM tensorwell.objects"
    "    WHERE bucket = b AND key >= low AND key < high ORDER BY key LIMIT most;"
    " END $$;";

static const char helpers[] =
    "CREATE FUNCTION tensorwell.require(holds boolean) RETURNS void LANGUAGE plpgsql AS $$ BEGIN"
    "  IF holds IS NOT TRUE THEN"
    "    RAISE serialization_failure USING MESSAGE = 'another commit came first';"
    "  END IF;"
    " END $$;"

    "CREATE FUNCTION tensorwell.prepare() RETURNS void LANGUAGE plpgsql AS $$ BEGIN"
    "  IF current_setting('transaction_isolation') <> 'read committed' THEN"
    "    RAISE 'default_transaction_isolation must be read committed';"
    "  END IF;"
    "  IF current_setting('synchronous_commit') = 'off' THEN"
    "    PERFORM set_config('synchronous_commit', 'on', true);"
    "  END IF;"
    " END $$;"

    /* An area has as many tallies as commits have ever run in it at once, so none waits. */
    "CREATE FUNCTION tensorwell.tally(b bigint, r bigint, s bigint) RETURNS void"
    " LANGUAGE plpgsql AS $$ DECLARE free CURSOR FOR SELECT 1 FROM tensorwell.tallies"
    "  WHERE bucket = b FOR UPDATE SKIP LOCKED; one int; BEGIN"
    "  OPEN free; FETCH free INTO one;"
    "  IF FOUND THEN"
    "    UPDATE tensorwell.tallies SET rows = rows + r, bytes = bytes + s, commits = commits + 1"
    "      WHERE CURRENT OF free;"
    "  ELSE INSERT INTO tensorwell.tallies VALUES(b, r, s, 1);"
    "  END IF;"
    "  CLOSE free;"
    " END $$;"

    /* This waits for a commit that is under way, and bars one that has yet to arrive. */
    "CREATE FUNCTION tensorwell.settle(n bytea) RETURNS bigint LANGUAGE plpgsql AS $$ BEGIN"
    "  PERFORM tensorwell.prepare();"
    "  INSERT INTO tensorwell.receipts VALUES(n, false)"
    "    ON CONFLICT(nonce) DO UPDATE SET at = now();"
    "  RETURN (SELECT committed::int FROM tensorwell.receipts WHERE nonce = n);"
    " END $$;";

/* The arrays are the rows to write (w), the rows that were only read (r), and the scans (s). A
 * record that was seen is empty if there was no row, and NULL if nothing rests on it. */
static const char committing[] =
    "CREATE FUNCTION tensorwell.apply(began_in text, n bytea, locks bigint[],"
    "  wb bigint[], wk bytea[], wseen bytea[], wnew bytea[], wsize bigint[],"
    "  rb bigint[], rk bytea[], rseen bytea[], rlock bigint[],"
    "  sb bigint[], slow bytea[], shigh bytea[], scount bigint[]) RETURNS void"
    " LANGUAGE plpgsql" BY_INDEX " AS $$ DECLARE l bigint; r record;"
    "  gb bigint[]; grows bigint[]; gbytes bigint[]; matched bigint; BEGIN"
    "  PERFORM tensorwell.prepare();"
    "  IF n IS NOT NULL THEN INSERT INTO tensorwell.receipts VALUES(n, true); END IF;"
    "  FOREACH l IN ARRAY locks LOOP"
    "    IF l < 0 THEN PERFORM pg_advisory_xact_lock(-l);"
    "    ELSE PERFORM pg_advisory_xact_lock_shared(l); END IF;"
    "  END LOOP;"
    "  PERFORM tensorwell.require(began_in = tensorwell.run());"
    "  IF NOT EXISTS(SELECT FROM tensorwell.runs WHERE name = began_in) THEN"
    "    PERFORM tensorwell.run_seconds();"
    "  END IF;"

    "  FOR r IN SELECT * FROM unnest(sb, slow, shigh, scount) s(b, low, high, rows) LOOP"
    "    PERFORM tensorwell.require(count(*) = r.rows)"
    "      FROM tensorwell.scan(r.b, r.low, r.high, r.rows + 1);"
    "  END LOOP;"
    "  FOR r IN SELECT * FROM unnest(rb, rk, rseen, rlock) s(b, k, seen, locked) LOOP"
    "    IF r.locked = 0 THEN"
    "      PERFORM tensorwell.require(coalesce(tensorwell.find(r.b, r.k), '') = r.seen);"
    "    ELSIF r.seen <> '' THEN"
    "      PERFORM FROM tensorwell.objects WHERE bucket = r.b AND key = r.k AND record = r.seen"
    "        FOR SHARE;"
    "      PERFORM tensorwell.require(FOUND);"
    /* A missing row is locked by its place in the index. */
    "    ELSE"
    "      INSERT INTO tensorwell.objects VALUES(r.b, 0, r.k, '');"
    "      DELETE FROM tensorwell.objects WHERE bucket = r.b AND key = r.k;"
    "    END IF;"
    "  END LOOP;"

    "  WITH gone AS (DELETE FROM tensorwell.objects USING unnest(wb, wk, wseen) w(b, k, seen)"
    "      WHERE seen IS DISTINCT FROM '' AND bucket = b AND key = k"
    "      RETURNING bucket, size, record = seen AS same)"
    "  SELECT array_agg(bucket), array_agg(-rows), array_agg(-bytes), coalesce(sum(same), 0)"
    "    INTO gb, grows, gbytes, matched FROM (SELECT bucket, count(*) AS rows,"
    "      sum(size) AS bytes, count(*) FILTER (WHERE same) AS same FROM gone GROUP BY bucket) g;"
    "  PERFORM tensorwell.require(count(*) = matched) FROM unnest(wseen) seen WHERE seen <> '';"
    "  INSERT INTO tensorwell.objects SELECT * FROM unnest(wb, wsize, wk, wnew) w(b, s, k, fresh)"
    "    WHERE fresh <> '';"
    "  PERFORM tensorwell.tally(b, sum(rows)::bigint, sum(bytes)::bigint) FROM ("
    "    SELECT b, (fresh <> '')::int, s FROM unnest(wb, wnew, wsize) w(b, fresh, s)"
    "    UNION ALL SELECT * FROM unnest(gb, grows, gbytes)) d(b, rows, bytes) GROUP BY b;"
    " END $$;";

tw_status postgres_begin_create(catalog *c, bool *exists, uint8_t store_id[STORE_ID_BYTES],
                                tw_error *error)
{
    pq_link *l = &postgres_of(c)->link;
    TRY(pq_connect(l, error));
    TRY(pq_run_script(l,
                      "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL synchronous_commit = on;"
                      "SET LOCAL idle_in_transaction_session_timeout = '15min';"
                      "SELECT pg_advisory_xact_lock(0);"
                      "SELECT FROM pg_namespace WHERE nspname = 'tensorwell'",
                      error));
    *exists = pq_row_count(l) > 0;
    if (*exists) {
        TRY(pq_run(l, "SELECT id FROM tensorwell.store", NULL, 0, error));
        cursor_copy(&(cursor){pq_bytes(l, 0, 0), false}, store_id, STORE_ID_BYTES);
        return TW_OK;
    }
    const char *const scripts[] = {tables, reading, helpers, committing};
    for (size_t i = 0; i < COUNT_OF(scripts); i++) {
        TRY(pq_run_script(l, scripts[i], error));
    }
    return TW_OK;
}

tw_status postgres_create(catalog *c, const uint8_t store_id[STORE_ID_BYTES], tw_error *error)
{
    postgres *p = postgres_of(c);
    slice row[] = {PQ_NUMBER(POSTGRES_VERSION), {(const char *)store_id, STORE_ID_BYTES}};
    TRY(postgres_ask(p, "INSERT INTO tensorwell.store VALUES($1, $2)", row, COUNT_OF(row), error));
    TRY(postgres_ask(p, "SELECT tensorwell.run()", NULL, 0, error));
    buffer_set(&p->run, pq_bytes(&p->link, 0, 0));
    p->is_open = p->writes = p->is_creating = c->writing = true;
    return catalog_add_bucket(c, slice_of(SYSTEM_BUCKET), 0, error);
}

tw_status postgres_flush(catalog *c, bool last, tw_error *error)
{
    postgres *p = postgres_of(c);
    TRY(postgres_apply(p, (slice){0}, true, error));
    postgres_forget_rows(p);
    return last ? pq_run_script(&p->link, "COMMIT", error) : TW_OK;
}
