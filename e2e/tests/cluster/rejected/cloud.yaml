- says: needs a subscription or a topic
  spec:
    source:
      gcpPubsub: {projectId: my-project}
