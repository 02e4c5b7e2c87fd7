# Each case is laid over a valid spec of its kind, ProcX unless it says otherwise; null removes a field.
# The refusal must contain `says`, and `names` where that is given.
- says: metadata.name may have at most 63 characters, because it becomes a label
  name: a-name-that-has-sixty-four-characters-which-is-one-above-a-label
  spec: {}
- says: needs exactly one driver block, such as redisList
  names: spec.source
  spec: {source: {}}
- says: needs exactly one driver block, such as redisList
  names: spec.targets[0]
  kind: FanOut
  spec: {targets: [{redisList: {key: a}, redisStream: {key: b}}]}
- says: give replicas or scaling, not both
  names: spec.replicas
  spec: {replicas: 2, scaling: {maxReplicas: 3}}
- says: must not be more than maxReplicas
  names: spec.scaling.minReplicas
  spec: {scaling: {minReplicas: 4, maxReplicas: 3}}
- says: sqlite, redisPubsub and local have no backlog that another pod could count
  names: spec.scaling
  spec: {source: {sqlite: {path: /data/jobs.db}}, scaling: {maxReplicas: 3}}
- says: sqlite, redisPubsub and local have no backlog that another pod could count
  kind: FanOut
  spec: {source: {redisPubsub: {key: news}}, scaling: {maxReplicas: 3}}
- says: a watcher cannot count gcpPubsub, sqlite, redisPubsub or local
  spec: {source: {gcpPubsub: {projectId: shop, subscription: jobs}}, watcher: {enabled: true}}
- says: its jobs cannot be claimed, so a second replica needs acceptDuplicates
  spec: {source: {awsDynamo: {retrieveQuery: SELECT * FROM jobs}}, replicas: 2}
- says: its jobs cannot be claimed, so a second replica needs acceptDuplicates
  spec: {source: {cassandra: {retrieveQuery: SELECT work FROM jobs}}, scaling: {maxReplicas: 2}}
- says: a source needs a queue
  names: spec.source.rabbitmq.queue
  spec: {source: {rabbitmq: {exchange: events}}}
- says: a source needs a subscription
  spec: {source: {gcpPubsub: {projectId: shop, topic: jobs}}}
- says: must be at least 1s
  names: spec.lease
  spec: {lease: 500ms}
- says: is required, because procx takes the place of the image's entrypoint
  names: spec.command
  spec: {command: null}
- says: the command handler takes each command from its message
  spec: {handler: command}
- says: the http handler needs it, and no other handler takes it
  names: spec.httpUrl
  spec: {handler: http}
- says: a preStop hook on app would run while procx still sends it jobs
  spec:
    handler: http
    httpUrl: http://127.0.0.1:8000/
    podTemplate: {spec: {initContainers: [{name: app, lifecycle: {preStop: {sleep: {seconds: 5}}}}]}}
- says: needs a rabbitmq source or results.to that has no topology of its own
  names: spec.topology
  spec: {topology: {exchanges: {events: {type: topic}}}}
- says: SQS cannot hold a message for longer than 12h
  names: spec.timeout
  spec: {source: {awsSqs: {queueUrl: "https://sqs.example.com/1/jobs"}}, timeout: 13h}
- says: give exactly one of crontab, url and secretUrl
  kind: CronFeed
  spec: {url: "https://example.com/crontab"}
- says: must be an http, https or s3 URL; one with a password belongs in secretUrl
  kind: CronFeed
  spec: {crontab: null, url: "https://user:password@example.com/crontab"}
- says: only an inline crontab can become CronJobs
  kind: CronFeed
  spec: {crontab: null, url: "https://example.com/crontab", mode: CronJobs}

# Refused by the schema itself.
- says: must be of type object
  names: spec.source.redisList.password
  spec: {source: {redisList: {key: jobs, password: in-the-clear}}}
- says: Required value
  names: spec.source.redisList.key
  spec: {source: {redisList: {host: redis}}}
- says: unknown field
  names: spec.concurency
  spec: {concurency: 2}
- says: unknown field
  names: spec.podTemplate.spec.nodeSelecter
  spec: {podTemplate: {spec: {nodeSelecter: {gpu: "true"}}}}
- says: should be greater than or equal to 1
  names: spec.concurrency
  spec: {concurrency: 0}
- says: should match
  names: spec.timeout
  spec: {timeout: ten minutes}
