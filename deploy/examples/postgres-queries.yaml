# Workers for rows of a PostgreSQL table of your own, scaled from zero.
apiVersion: procx.dev/v1alpha1
kind: ProcX
metadata:
  name: postgres-queries-jobs
spec:
  image: busybox:1.37
  command: [sh, -c, 'echo "the payload is: $PROCX_PAYLOAD"']
  source:
    postgres:
      host: postgres
      database: app
      user: app
      password: {secretKeyRef: {name: postgres, key: password}}
      queryKey: true
      retrieveQuery: SELECT id, work FROM jobs WHERE status = 'pending' ORDER BY id
      clearQuery: UPDATE jobs SET status = 'done' WHERE id = $1
      clearParams: ["{{key}}"]
  concurrency: 4
  scaling:
    minReplicas: 0
    maxReplicas: 20
