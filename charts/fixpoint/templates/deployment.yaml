{{- /* The Deployment of manifests/, with the values laid over it. */}}
{{- $deployment := .Files.Get "files/manifests/operator/deployment.yaml" | fromYaml }}
{{- $template := $deployment.spec.template }}
{{- $container := first $template.spec.containers }}

{{- $_ := set $deployment.metadata "namespace" .Release.Namespace }}
{{- $_ := set $deployment.spec "replicas" .Values.replicas }}
{{- $_ := merge $template.metadata.labels .Values.podLabels }}
{{- $_ := mergeOverwrite $template.metadata.annotations .Values.podAnnotations }}

{{- $_ := set $template.spec "terminationGracePeriodSeconds" .Values.terminationGracePeriodSeconds }}
{{- range $field, $value := pick .Values "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
  {{- if $value }}
    {{- $_ := set $template.spec $field $value }}
  {{- end }}
{{- end }}
{{- with .Values.extraVolumes }}
  {{- $_ := set $template.spec "volumes" (concat $template.spec.volumes .) }}
{{- end }}

{{- $args := $container.args }}
{{- if .Values.singleNamespace }}
  {{- $args = append $args "--namespace=$(POD_NAMESPACE)" }}
{{- end }}
{{- with .Values.keyScope }}
  {{- $args = append $args (printf "--key-scope=%s" .) }}
{{- end }}
{{- with .Values.inboxUrl }}
  {{- $args = without $args "--inbox-url=http://fixpoint.$(POD_NAMESPACE).svc" }}
  {{- $args = append $args (printf "--inbox-url=%s" .) }}
{{- end }}
{{- $_ := set $container "args" (concat $args .Values.extraArgs) }}
{{- $_ := set $container "env" (concat $container.env .Values.extraEnv) }}
{{- $_ := set $container "image" (printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion)) }}
{{- $_ := set $container "imagePullPolicy" .Values.image.pullPolicy }}
{{- $_ := set $container "resources" (.Values.resources | default dict) }}
{{- with .Values.extraVolumeMounts }}
  {{- $_ := set $container "volumeMounts" (concat $container.volumeMounts .) }}
{{- end }}
{{ toYaml $deployment }}
