-- Whether a later attempt started at or before a row's step or, where it has none, its epoch.
create macro _is_abandoned(step, epoch, from_step, from_epoch) as
  coalesce(step >= from_step, epoch >= from_epoch, false)
