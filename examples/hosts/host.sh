#!/usr/bin/env bash
# Drives `retide stream` from a shell, reading each answer before it sends the next command.
set -euo pipefail
pipes=$(mktemp -d)
trap 'rm -r "$pipes"' EXIT
mkfifo "$pipes/in" "$pipes/out"
retide stream <"$pipes/in" >"$pipes/out" &
exec 3>"$pipes/in" 4<"$pipes/out"

ask() {
  echo "$1" >&3
  read -r step <&4
  [[ $step =~ \"id\":\"([^\"]*)\",\"status\":\"([a-z]*)\" ]] && echo "${BASH_REMATCH[1]}: ${BASH_REMATCH[2]}"
}

put='{"id":"t1","kind":"transaction","changes":[{"op":"put","event":{"id":"e1","key":"meter-7","at":10,"value":3}}]}'
echo '{"config":{"window":{"kind":"tumbling","size":60}}}' >&3
ask "$put"
ask "$put"
ask '{"id":"w1","kind":"watermark","to":60}'
ask '{"id":"t2","kind":"transaction","changes":[{"op":"remove","event_id":"e1"}]}'

exec 3>&-
cat <&4 >/dev/null
wait $! || echo "exit status $?, since a command was rejected"
