# Workers for a quorum queue behind a topic exchange, scaled from zero. Each result is published
# with the routing key "resized" and kept in Redis for three days.
# The Secret "rabbitmq" holds a URL such as amqp://USER:PASSWORD@rabbitmq:5672.
apiVersion: procx.dev/v1alpha1
kind: ProcX
metadata:
  name: rabbitmq-jobs
spec:
  image: busybox:1.37
  command: [sh, -c, 'echo "resized $PROCX_PAYLOAD"']
  source:
    rabbitmq:
      url: {secretKeyRef: {name: rabbitmq, key: url}}
      queue: thumbnails
  topology:
    exchanges:
      images: {type: topic, durable: true, default: true}
    queues:
      thumbnails: {exchange: images, routing: "uploaded.*", arguments: {x-queue-type: quorum}}
      thumbnails-done: {exchange: images, routing: resized}
  results:
    to:
      rabbitmq: {routingKey: resized}
    store:
      host: redis
      password: {secretKeyRef: {name: redis, key: password}}
    expires: 3d
    jobName: thumbnail
  concurrency: 4
  scaling:
    minReplicas: 0
    maxReplicas: 20
