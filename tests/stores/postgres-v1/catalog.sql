SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;
CREATE SCHEMA tensorwell;
CREATE FUNCTION tensorwell.apply(began_in text, n bytea, locks bigint[], wb bigint[], wk bytea[], wseen bytea[], wnew bytea[], wsize bigint[], rb bigint[], rk bytea[], rseen bytea[], rlock bigint[], sb bigint[], slow bytea[], shigh bytea[], scount bigint[]) RETURNS void
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$ DECLARE l bigint; r record;  gb bigint[]; grows bigint[]; gbytes bigint[]; matched bigint; BEGIN  PERFORM tensorwell.prepare();  IF n IS NOT NULL THEN INSERT INTO tensorwell.receipts VALUES(n, true); END IF;  FOREACH l IN ARRAY locks LOOP    IF l < 0 THEN PERFORM pg_advisory_xact_lock(-l);    ELSE PERFORM pg_advisory_xact_lock_shared(l); END IF;  END LOOP;  PERFORM tensorwell.require(began_in = tensorwell.run());  IF NOT EXISTS(SELECT FROM tensorwell.runs WHERE name = began_in) THEN    PERFORM tensorwell.run_seconds();  END IF;  FOR r IN SELECT * FROM unnest(sb, slow, shigh, scount) s(b, low, high, rows) LOOP    PERFORM tensorwell.require(count(*) = r.rows)      FROM tensorwell.scan(r.b, r.low, r.high, r.rows + 1);  END LOOP;  FOR r IN SELECT * FROM unnest(rb, rk, rseen, rlock) s(b, k, seen, locked) LOOP    IF r.locked = 0 THEN      PERFORM tensorwell.require(coalesce(tensorwell.find(r.b, r.k), '') = r.seen);    ELSIF r.seen <> '' THEN      PERFORM FROM tensorwell.objects WHERE bucket = r.b AND key = r.k AND record = r.seen        FOR SHARE;      PERFORM tensorwell.require(FOUND);    ELSE      INSERT INTO tensorwell.objects VALUES(r.b, 0, r.k, '');      DELETE FROM tensorwell.objects WHERE bucket = r.b AND key = r.k;    END IF;  END LOOP;  WITH gone AS (DELETE FROM tensorwell.objects USING unnest(wb, wk, wseen) w(b, k, seen)      WHERE seen IS DISTINCT FROM '' AND bucket = b AND key = k      RETURNING bucket, size, record = seen AS same)  SELECT array_agg(bucket), array_agg(-rows), array_agg(-bytes), coalesce(sum(same), 0)    INTO gb, grows, gbytes, matched FROM (SELECT bucket, count(*) AS rows,      sum(size) AS bytes, count(*) FILTER (WHERE same) AS same FROM gone GROUP BY bucket) g;  PERFORM tensorwell.require(count(*) = matched) FROM unnest(wseen) seen WHERE seen <> '';  INSERT INTO tensorwell.objects SELECT * FROM unnest(wb, wsize, wk, wnew) w(b, s, k, fresh)    WHERE fresh <> '';  PERFORM tensorwell.tally(b, sum(rows)::bigint, sum(bytes)::bigint) FROM (    SELECT b, (fresh <> '')::int, s FROM unnest(wb, wnew, wsize) w(b, fresh, s)    UNION ALL SELECT * FROM unnest(gb, grows, gbytes)) d(b, rows, bytes) GROUP BY b; END $$;
CREATE FUNCTION tensorwell.find(b bigint, k bytea) RETURNS bytea
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$ BEGIN  RETURN (SELECT record FROM tensorwell.objects WHERE bucket = b AND key = k); END $$;
CREATE FUNCTION tensorwell.find_all(bs bigint[], ks bytea[]) RETURNS TABLE(n bigint, r bytea)
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$ BEGIN  RETURN QUERY SELECT w.place, o.record FROM unnest(bs, ks) WITH ORDINALITY w(b, k, place),    LATERAL (SELECT record FROM tensorwell.objects WHERE bucket = b AND key = k LIMIT 1) o; END $$;
CREATE FUNCTION tensorwell.prepare() RETURNS void
    LANGUAGE plpgsql
    AS $$ BEGIN  IF current_setting('transaction_isolation') <> 'read committed' THEN    RAISE 'default_transaction_isolation must be read committed';  END IF;  IF current_setting('synchronous_commit') = 'off' THEN    PERFORM set_config('synchronous_commit', 'on', true);  END IF; END $$;
CREATE FUNCTION tensorwell.require(holds boolean) RETURNS void
    LANGUAGE plpgsql
    AS $$ BEGIN  IF holds IS NOT TRUE THEN    RAISE serialization_failure USING MESSAGE = 'another commit came first';  END IF; END $$;
CREATE FUNCTION tensorwell.run() RETURNS text
    LANGUAGE plpgsql STABLE
    AS $$ BEGIN  RETURN (SELECT concat_ws(' ', extract(epoch FROM pg_postmaster_start_time()), tableoid,    xmin, pg_relation_filenode('tensorwell.store')) FROM tensorwell.store); END $$;
CREATE FUNCTION tensorwell.run_seconds() RETURNS bigint
    LANGUAGE plpgsql
    AS $$ BEGIN  INSERT INTO tensorwell.runs VALUES(tensorwell.run()) ON CONFLICT DO NOTHING;  RETURN (SELECT floor(extract(epoch FROM clock_timestamp() - since)) FROM tensorwell.runs    WHERE name = tensorwell.run()); END $$;
CREATE FUNCTION tensorwell.scan(b bigint, low bytea, high bytea, most bigint) RETURNS TABLE(k bytea, r bytea)
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    SET enable_sort TO 'off'
    AS $$ BEGIN  RETURN QUERY SELECT key, record FROM tensorwell.objects    WHERE bucket = b AND key >= low AND key < high ORDER BY key LIMIT most; END $$;
CREATE FUNCTION tensorwell.settle(n bytea) RETURNS bigint
    LANGUAGE plpgsql
    AS $$ BEGIN  PERFORM tensorwell.prepare();  INSERT INTO tensorwell.receipts VALUES(n, false)    ON CONFLICT(nonce) DO UPDATE SET at = now();  RETURN (SELECT committed::int FROM tensorwell.receipts WHERE nonce = n); END $$;
CREATE FUNCTION tensorwell.tally(b bigint, r bigint, s bigint) RETURNS void
    LANGUAGE plpgsql
    AS $$ DECLARE free CURSOR FOR SELECT 1 FROM tensorwell.tallies  WHERE bucket = b FOR UPDATE SKIP LOCKED; one int; BEGIN  OPEN free; FETCH free INTO one;  IF FOUND THEN    UPDATE tensorwell.tallies SET rows = rows + r, bytes = bytes + s, commits = commits + 1      WHERE CURRENT OF free;  ELSE INSERT INTO tensorwell.tallies VALUES(b, r, s, 1);  END IF;  CLOSE free; END $$;
SET default_tablespace = '';
SET default_table_access_method = heap;
CREATE TABLE tensorwell.objects (
    bucket bigint NOT NULL,
    size bigint NOT NULL,
    key bytea NOT NULL,
    record bytea NOT NULL
);
CREATE TABLE tensorwell.receipts (
    nonce bytea NOT NULL,
    committed boolean NOT NULL,
    at timestamp with time zone DEFAULT now() NOT NULL
);
CREATE TABLE tensorwell.runs (
    name text NOT NULL,
    since timestamp with time zone DEFAULT clock_timestamp() NOT NULL
);
CREATE TABLE tensorwell.store (
    version bigint NOT NULL,
    id bytea NOT NULL
);
CREATE TABLE tensorwell.tallies (
    bucket bigint NOT NULL,
    rows bigint NOT NULL,
    bytes bigint NOT NULL,
    commits bigint NOT NULL
)
WITH (fillfactor='20');
COPY tensorwell.objects (bucket, size, key, record) FROM stdin;
-3	0	\\x0000000000000001	\\x90010000000000000000000000000000
-3	0	\\x0000000000000002	\\xd4000000000000000000000000000000
-2	0	\\x0000000000000003	\\x0000000000000000
-2	0	\\x6275636b6574	\\x02000000000000006114be038e53f618
-1	0	\\x2e73797374656d	\\x01000000000000000000000000000000
-1	0	\\x64617461	\\x02000000000000006114be038e53f618
1	0	\\x6261636b75702f66726f6d	\\x0700000000000000000000000000000035518611032962d300000000000000000000000000000000001d0190f5c1aba9a094a343bc9ccad6e2f194fb18bc9ccad6e2f194fb180053c691fb
1	0	\\x6275636b65742f646174612f313866363533386530336265313436312f6c6966656379636c65	\\x07000000000000000000000000000000000000000000000000000000000000000000000000000000001101046c6f6773056c6f67732f001301011ef1a1b1ee
1	0	\\x6275636b65742f646174612f313866363533386530336265313436312f72756c6573	\\x0700000000000000000000000000000001000000000000000000000000000000000000000000000000090101018080808004025b1b3047
1	0	\\x6275636b65742f646174612f313866363533386530336265313436312f736e617073686f742f7631	\\x07000000000000000000000000000000000000000000000000000000000000000000000000000000000c0181c488bbe0f194fb18021313068797
1	0	\\x7368617265642f30303030303030303031	\\x07000000000000000000000000000000010000000000000000000000000000000000000000000000000101f7037aac
1	0	\\x7368617265642f30303030303030303032	\\x07000000000000000000000000000000010000000000000000000000000000000000000000000000000101b66f890c
2	6	\\x61	\\x08018001062894fd7adba4ef178e53f6180000000000000000a9f0e61a137d86aa9db53465e0801612000a010302010004b61f1169010080a3c3bfe1f194fb18014191b7f5
2	6	\\x636f7079	\\x0801a001062894fd7a5663af198e53f6180000000000000000a9f0e61a137d86aa9db53465e0801612000a010302010004b61f116901008aabc3cde1f194fb1801155e0545
4294967298	12	\\x610030303030303030303030303030303031	\\x080190010c0944c75b8ba63c038e53f6180000000000000000a9a4a173de26c7ac0e2f173b693093bd00000001000407662801
4294967298	7	\\x620030303030303030303030303030303031	\\x080280010701fa8def64fc6c038e53f6180000000000000000da602f0b162fccbf6b150cfcfc7a7379000000010004f79de63b
8589934594	12	\\x610066666666666666666666666666666666	\\x080190010c0944c75b8ba63c038e53f6180000000000000000a9a4a173de26c7ac0e2f173b693093bd00000000000479f469a4
8589934594	0	\\x620065373039616337316537306532386663	\\x070000000000000003d7f1188e53f6180000000000000000000000000000000000000000000000000000000083aec7c7e1f194fb18070a192112
8589934594	7	\\x620066666666666666666666666666666666	\\x080280010701fa8def64fc6c038e53f6180000000000000000da602f0b162fccbf6b150cfcfc7a7379000000000004890fa79e
\.
COPY tensorwell.receipts (nonce, committed, at) FROM stdin;
\.
COPY tensorwell.runs (name, since) FROM stdin;
1798718694.358025 16386 726 16386	2026-12-31 12:04:56.846502+00
\.
COPY tensorwell.store (version, id) FROM stdin;
1	\\x59d263a790acfe5300cfdbcf4ecd1660
\.
COPY tensorwell.tallies (bucket, rows, bytes, commits) FROM stdin;
8589934594	3	19	1
-2	2	0	1
4294967298	2	19	1
1	6	0	1
-1	2	0	1
2	2	12	1
-3	2	0	1
\.
ALTER TABLE ONLY tensorwell.objects
    ADD CONSTRAINT objects_pkey PRIMARY KEY (bucket, key);
ALTER TABLE ONLY tensorwell.receipts
    ADD CONSTRAINT receipts_pkey PRIMARY KEY (nonce);
ALTER TABLE ONLY tensorwell.runs
    ADD CONSTRAINT runs_pkey PRIMARY KEY (name);
CREATE INDEX tallies_bucket_idx ON tensorwell.tallies USING btree (bucket);
