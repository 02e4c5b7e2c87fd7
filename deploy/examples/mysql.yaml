# Workers for rows of a MySQL table of your own, scaled from zero. For a managed queue, give
# "queue: NAME" in place of the queries.
apiVersion: procx.dev/v1alpha1
kind: ProcX
metadata:
  name: mysql-jobs
spec:
  image: busybox:1.37
  command: [sh, -c, 'echo "the payload is: $PROCX_PAYLOAD"']
  source:
    mysql:
      host: mysql
      database: app
      user: app
      password: {secretKeyRef: {name: mysql, key: password}}
      queryKey: true
      retrieveQuery: SELECT id, work FROM jobs WHERE status = 'pending' ORDER BY id
      clearQuery: UPDATE jobs SET status = 'done' WHERE id = ?
      clearParams: ["{{key}}"]
  concurrency: 4
  scaling:
    minReplicas: 0
    maxReplicas: 20
