- says: needs a queue, or an exchange or routingKey to send to
  spec: {source: {rabbitmq: {}}}
- says: jwtFile needs nkeyFile
  spec: {source: {nats: {subject: jobs, jwtFile: /etc/nats/user.jwt}}}
- says: needs to, store or both
  spec: {source: {rabbitmq: {queue: jobs}}, results: {expires: 3d}}
