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

{{- /* `helm upgrade --reuse-values` from an earlier release has no `store`, or only a part of it. */}}
{{- with (.Values.store).secretName }}
  {{- $patch := ($.Files.Get "files/manifests/store/deployment.yaml" | fromYaml).spec.template.spec }}
  {{- $added := first $patch.containers }}
  {{- $_ := set (first $patch.volumes).secret "secretName" . }}
  {{- $url := (first $added.env).valueFrom.secretKeyRef }}
  {{- $_ := set $url "name" . }}
  {{- $_ := set $url "key" ($.Values.store.key | default $url.key) }}
  {{- $_ := merge $template.spec.securityContext $patch.securityContext }}
  {{- $_ := set $template.spec "volumes" (concat $patch.volumes $template.spec.volumes) }}
  {{- $_ := set $container "env" (concat $added.env $container.env) }}
  {{- $_ := set $container "volumeMounts" (concat $added.volumeMounts $container.volumeMounts) }}
{{- end }}
{{- range .Values.extraArgs }}
  {{- if regexMatch "^--store(=|$)" . }}
    {{- fail "--store in extraArgs would show its password to whoever can read Pods; use store.secretName" }}
  {{- end }}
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
