-- One row per rank and lane, labelled by the trace's metadata events and put in their order.
with metadata as (
    select
        rank,
        coalesce(process, '') as process,
        coalesce(lane, '') as lane,
        name,
        nullif(trim(coalesce(args ->> 'name', args ->> 'labels')), '') as text,
        try_cast(args ->> 'sort_index' as bigint) as sort_index
    from events
    where event_type = 'M'
),

processes as (
    select
        rank,
        process,
        coalesce(
            max(text) filter (name = 'process_labels'), max(text) filter (name = 'process_name')
        ) as process_name,
        max(sort_index) filter (name = 'process_sort_index') as process_order
    from metadata
    group by all
),

threads as (
    select
        rank,
        process,
        lane,
        max(text) filter (name = 'thread_name' and text <> name) as thread_name,
        max(sort_index) filter (name = 'thread_sort_index') as thread_order
    from metadata
    group by all
),

labelled as (
    select
        *,
        concat_ws(
            ': ',
            case when count(distinct process) over (partition by rank) > 1 or lane = ''
                then coalesce(process_name, nullif(process, ''))
            end,
            coalesce(thread_name, nullif(lane, ''))
        ) as label
    from (select distinct rank, process, lane from span_counts where event_type is distinct from 'M')
    left join processes using (rank, process)
    left join threads using (rank, process, lane)
)

select
    rank,
    process,
    lane,
    if(
        count(*) over (partition by rank, label) > 1,
        format('{} ({}/{})', label, process, lane),
        label
    ) as label,
    row_number() over (
        partition by rank
        order by process_order, process, thread_order, try_cast(lane as bigint), lane
    ) as position
from labelled
