-- What the other files here take for granted.
set enable_progress_bar = false;
set parquet_metadata_cache = true;

-- Whether a span is the training loop asking for its next batch.
create macro loads_data(kind, name) as
    kind in ('io', 'wait')
    and regexp_matches(name, 'data.?(load|iter|wait)|(get|next|load).?batch|iteratorgetnext|^data$', 'i');
