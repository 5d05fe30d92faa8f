-- What `_run_settings` reads. A query that puts a config.json under this name reads that instead.
select run_id, params from store.runs
