-- One row per version of an experiment.
-- spec: all that is needed to repeat it, as JSON. NULL for version 0, which holds ingested runs.
-- created_at: when the version was first used.
select experiment, version, spec, created_at
from store.versions
