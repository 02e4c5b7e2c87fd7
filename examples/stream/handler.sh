#!/bin/sh
# Needs jq.
while IFS= read -r job; do
  if result=$(printf %s "$job" | jq -er '.payload | ascii_upcase'); then
    printf %s "$job" | jq -c --arg result "$result" '{id, ok: true, result: $result}'
  else
    printf %s "$job" | jq -c '{id, ok: false, error: "the payload is not text"}'
  fi
done
