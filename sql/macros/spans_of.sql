-- One row per interval of the run with this id. It reads only that run's files.
-- rank: the process's number in its job, from 0.
-- lane: the thread, stream or track within the rank.
-- name: what the trace calls it.
-- kind: compute, communication, copy, io, wait or other.
-- start_ns: nanoseconds from the run's start, aligned across ranks.
-- duration_ns: its length in nanoseconds.
-- args: the event's arguments, as JSON.
-- is_work: whether it is device work, which utilisation counts.
-- phase: in a pipeline: forward, loss, backward, weight, sync or optimizer. A transfer has the phase
--   of what it carries. A span that marks a whole step has step.
-- microbatch: in a pipeline, its microbatch, from 0.
-- step: the step that it starts in, as in `steps`.
-- category: the trace's own category, such as kernel or cpu_op.
-- virtual_stage: in a pipeline, the part of the model that it works on, from 0, where the trace
--   says. A rank with several chunks has one for each.
create macro spans_of(id) as table
with rows_of_run as (from store.spans_rows_of(id))

from _placed_spans('rows_of_run')
where run_id = id
