{{/* Helpers of this chart's own objects. The templates for a parent chart are in _sidecar.tpl. */}}

{{- define "sordino.fullname" -}}
{{- /* Under an alias the chart has that name, which may have capitals and underscores. */}}
{{- $chart := .Chart.Name | lower | replace "_" "-" }}
{{- .Values.fullnameOverride | default (printf "%s-%s" .Release.Name $chart) | trunc 63 | trimSuffix "-" }}
{{- end }}

{{/* The `job` label of sordino's series. */}}
{{- define "sordino.job" -}}
{{- printf "%s/%s" .Release.Namespace (include "sordino.fullname" .) }}
{{- end }}

{{/* Not empty if this chart renders the objects beside the pods. As a post-renderer, sordino does. */}}
{{- define "sordino.hasObjects" -}}
{{- if and .Values.enabled (not .Values.postRenderer) }}true{{ end }}
{{- end }}

{{/* Renders nothing. With a parent's context, the templates would quietly render a part. */}}
{{- define "sordino.checkContext" -}}
{{- $values := ternary . dict (kindIs "map" .) | pluck "Values" | first | default dict }}
{{- if not (and (hasKey $values "nativeSidecar") (hasKey $values "drainSeconds")) }}
{{- fail "sordino's templates need its own context: pass .Subcharts.sordino (or .Subcharts.ALIAS), inside `with .Subcharts.sordino` if it can be disabled" }}
{{- else if $values.postRenderer }}
{{- fail "sordino.postRenderer is for a chart that does not include sordino's templates; set it to false" }}
{{- end }}
{{- end }}

{{- define "sordino.image" -}}
{{- $image := .Values.image }}
{{- $name := $image.repository }}
{{- $registry := (.Values.global | default dict).imageRegistry | default $image.registry | default "" | trimSuffix "/" }}
{{- if and $registry (not (regexMatch "^(localhost|[^/]*[.:][^/]*)/" $name)) }}
{{- $name = printf "%s/%s" $registry $name }}
{{- end }}
{{- if $image.digest }}
{{- printf "%s@%s" $name $image.digest }}
{{- else }}
{{- printf "%s:%s" $name ($image.tag | default .Chart.AppVersion) }}
{{- end }}
{{- end }}

{{/* Takes a list: the chart's context, and more labels. */}}
{{- define "sordino.metadata" -}}
{{- $ := first . -}}
{{- $own := dict
  "app.kubernetes.io/name" $.Chart.Name
  "app.kubernetes.io/instance" $.Release.Name
  "app.kubernetes.io/version" $.Chart.AppVersion
  "app.kubernetes.io/managed-by" $.Release.Service -}}
namespace: {{ $.Release.Namespace | quote }}
labels:
  {{- toYaml (merge (dict) (last . | default dict) ($.Values.commonLabels | default dict) $own) | nindent 2 }}
{{- end }}

{{/* The config file. It fails on what would only show in a running pod. */}}
{{- define "sordino.config" -}}
{{- if not .Values.config }}
{{- fail "sordino.config is empty; `sordino suggest --helm TRAFFIC` writes one from recorded requests" }}
{{- end }}
{{- $own := printf "^http://(127\\.0\\.0\\.1|localhost|\\[::1\\]):(%d|%d)/?$" (int .Values.ports.proxy) (int .Values.ports.admin) }}
{{- if regexMatch $own .Values.config.upstream.url }}
{{- fail "sordino.config.upstream.url has one of sordino.ports; give sordino other ports, or move the app to another" }}
{{- end }}
{{- $config := deepCopy .Values.config }}
{{- /* Whoever may read pods can read the config, so the headers go into a Secret instead. */}}
{{- if include "sordino.tracingHeaders" . }}
{{- $_ := set $config.tracing "headers" dict }}
{{- end }}
{{- $text := toYaml $config }}
{{- if gt (len $text) 1048576 }}
{{- fail "sordino.config is over the 1 MiB of a ConfigMap; mount its schema with extraVolumes, and name it in protobuf.file" }}
{{- else if and (not .Values.liveReload) (gt (len $text) 262100) }}
{{- fail "sordino.config is over the 256 KiB of a pod's annotations; set liveReload: true, which puts it in a ConfigMap" }}
{{- end }}
{{- $text }}
{{- end }}

{{/* `config.tracing.headers` in the form of OTEL_EXPORTER_OTLP_HEADERS. */}}
{{- define "sordino.tracingHeaders" -}}
{{- $pairs := list }}
{{- range $name, $value := ((.Values.config | default dict).tracing | default dict).headers }}
{{- $pairs = append $pairs (printf "%s=%s" (urlquery $name) (urlquery $value) | replace "+" "%20") }}
{{- end }}
{{- join "," $pairs }}
{{- end }}

{{/* Takes a list: the chart's context, and a `selector` value. */}}
{{- define "sordino.selector" -}}
matchLabels:
  {{- last . | default (dict "app.kubernetes.io/instance" (first .).Release.Name) | toYaml | nindent 2 }}
{{- end }}
