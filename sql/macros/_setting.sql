-- A parameter's text as a positive whole number, or as a switch. NULL if it is neither.
create macro _size(text) as
    case when try_cast(text as double) between 1 and 1e9 then try_cast(text as double)::bigint end;

create macro _switch(text) as
    coalesce(try_cast(text as boolean), try_cast(text as double) <> 0)
