# Health checks for Argo CD, under which a resource that has scaled to zero is healthy.
#   kubectl patch configmap argocd-cm --namespace argocd --patch-file deploy/argocd-health.yaml
data:
  resource.customizations.health.procx.dev_ProcX: &check |
    local status = obj.status or {}
    for _, condition in ipairs(status.conditions or {}) do
      if condition.type == "Ready" and condition.observedGeneration == obj.metadata.generation then
        local health = "Degraded"
        if condition.reason == "Suspended" then
          health = "Suspended"
        elseif condition.status == "True" then
          health = "Healthy"
        elseif condition.reason == "Progressing" or condition.reason == "Draining" then
          health = "Progressing"
        end
        return {status = health, message = condition.message}
      end
    end
    return {status = "Progressing", message = "waiting for the operator"}
  resource.customizations.health.procx.dev_CronFeed: *check
  resource.customizations.health.procx.dev_FanOut: *check
