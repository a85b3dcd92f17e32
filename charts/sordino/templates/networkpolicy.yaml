{{- $policy := .Values.networkPolicy | default dict }}
{{- if and (include "sordino.hasObjects" .) $policy.enabled }}
{{- if not $policy.otherPorts }}
{{- fail "sordino.networkPolicy.otherPorts must be `allow` if no other NetworkPolicy selects these pods, and `leave` if one does" }}
{{- end }}
{{- $admin := int .Values.ports.admin }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "sordino.fullname" . }}
  {{- include "sordino.metadata" (list . $policy.labels) | nindent 2 }}
spec:
  podSelector:
    {{- include "sordino.selector" (list . $policy.selector) | nindent 4 }}
  policyTypes: [Ingress]
  ingress:
    - from: {{ $policy.from | default list | toJson }}
      ports:
        - {protocol: TCP, port: {{ $admin }}}
    {{- if eq $policy.otherPorts "allow" }}
    - ports:
        {{- /* A network plugin that has no `endPort` takes a range for its first port alone. */}}
        - {protocol: TCP, port: {{ int .Values.ports.proxy }}}
        {{- with dig "upstream" "url" "" .Values.config | regexFind ":[0-9]+/?$" | trimAll ":/" }}
        - {protocol: TCP, port: {{ . }}}
        {{- end }}
        {{- if gt $admin 1 }}
        - {protocol: TCP, port: 1, endPort: {{ sub $admin 1 }}}
        {{- end }}
        {{- if lt $admin 65535 }}
        - {protocol: TCP, port: {{ add1 $admin }}, endPort: 65535}
        {{- end }}
        - protocol: UDP
        - protocol: SCTP
    {{- end }}
{{- end }}
