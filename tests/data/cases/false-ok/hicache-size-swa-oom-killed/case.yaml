source: https://github.com/sgl-project/sglang/pull/32373
explanation: 'On a hybrid sliding-window model SGLang gave the whole --hicache-size to each of the two host pools (full
  attention and SWA), so each rank takes twice the figure: 360 GB rather than 180 GB, over the container''s limit. Upgrade
  to the fix that splits the budget, or halve the size or use --hicache-ratio.'
alarm: true
inferred: The model, the version, the unified-tree variable, the container limit and the OOM kill; the pull request states
  only the double allocation. The allocation line's wording is from another report of the same month.
first: [process-oom-killed]
