# A web server that gets each entry of the Redis list "jobs" as a POST from procx, which runs beside
# it. It expects a Service "redis" and a Secret "redis" with the key "password".
apiVersion: procx.dev/v1alpha1
kind: ProcX
metadata:
  name: sidecar
spec:
  image: busybox:1.37
  # A stand-in for your application. Without `command` the image's own runs.
  command:
    - sh
    - -c
    - |
      mkdir -p /tmp/www/cgi-bin
      printf '%s\n' '#!/bin/sh' 'export PROCX_PAYLOAD="$(cat)"' \
        'sh -c "$WORK" >&2 && printf "HTTP/1.0 200 OK\r\n\r\n"' >/tmp/www/cgi-bin/job
      chmod +x /tmp/www/cgi-bin/job
      trap exit TERM
      httpd -f -p 127.0.0.1:8000 -h /tmp/www & wait
  env:
    - {name: WORK, value: 'echo "the payload is: $PROCX_PAYLOAD"'}
  handler: http
  httpUrl: http://127.0.0.1:8000/cgi-bin/job
  source:
    redisList:
      host: redis
      key: jobs
      password: {secretKeyRef: {name: redis, key: password}}
  concurrency: 4
  timeout: 10m
