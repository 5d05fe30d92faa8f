-- DuckDB 2 stores if() in a view as a call. Earlier clients know it only as syntax, so they find
-- this macro when they read such a view.
create macro "if"(condition, if_true, if_false) as
  case when condition then if_true else if_false end
