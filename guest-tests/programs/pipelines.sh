#!/bin/bash
# Pipelines, substitutions, jobs, traps and the statuses that they give.
seq 2000 | sed 's/1/one/g' | sort | uniq -w 3 -c | sort -rn | head -n 5
yes | head -n 2
echo "a broken pipe gives ${PIPESTATUS[*]}"
paste <(seq 3) <(seq 3 | tac) | while read -r left right; do echo $((left * 10 + right)); done
echo "$(tr '[:lower:]' '[:upper:]' <<<"inner $(basename /a/b)") outer"

trap 'echo caught' USR1
kill -USR1 $$
(exit 3) &
wait $!
echo "the job gave $?"
{ sh -c 'kill -TERM $$'; } 2>/dev/null
echo "the killed shell gave $?"
./missing 2>/dev/null
echo "the missing program gave $?"
exit 5
