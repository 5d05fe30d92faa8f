-- Each run's GPUs: how many, and the dense 16-bit peak of one in FLOP/s. NULL where unknown.
select r.run_id, coalesce(r.gpus, i.gpus * r.instance_count, r.ranks) as gpus, null::double as peak_flops
from _runs as r
left join instances as i using (instance_type)
