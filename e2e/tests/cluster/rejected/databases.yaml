- says: give either queue or retrieveQuery
  spec: {source: {postgres: {host: db}}}
- says: give either queue or retrieveQuery
  spec: {source: {mysql: {host: db, queue: jobs, retrieveQuery: SELECT work FROM jobs}}}
- says: give either url or host
  spec: {source: {postgres: {host: db, url: {secretKeyRef: {name: db, key: url}}, queue: jobs}}}
- says: give either url or host
  spec:
    source:
      mongodb: {host: db, url: {secretKeyRef: {name: db, key: url}}, collection: jobs, retrieveQuery: "{}"}
- says: retrieveQuery is required
  spec: {source: {cassandra: {hosts: db}}}
- says: give either key or keyBase64
  spec: {source: {centauri: {peerUrl: "http://peer:5666"}}}
- says: claimsTable needs keyPath
  spec: {source: {awsDynamo: {retrieveQuery: SELECT * FROM jobs, claimsTable: claims}}}
