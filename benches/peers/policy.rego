# The two decisions that the benchmark asks of stallgate. The cluster's state is in `data`.
package stallgate

request := input.request

review(response) := {
	"apiVersion": "admission.k8s.io/v1",
	"kind": "AdmissionReview",
	"response": object.union({"uid": request.uid}, response),
}

mutate := review({"allowed": true, "patchType": "JSONPatch", "patch": base64.encode(json.marshal(patch))}) if {
	data.namespaces[request.namespace].enabled
	queue := object.get(request.object.metadata.labels, "stallgate.dev/queue", "default")
	gates := array.concat(object.get(request.object.spec, "schedulingGates", []), [{"name": "stallgate.dev/queue"}])
	patch := [
		{"op": "add", "path": "/spec/schedulingGates", "value": gates},
		{"op": "add", "path": "/metadata/labels/stallgate.dev~1queue", "value": queue},
		{"op": "add", "path": "/metadata/annotations/stallgate.dev~1arrival", "value": time.format(time.now_ns())},
	]
} else := review({"allowed": true})

validate := review({"allowed": false, "status": {"code": 403, "message": "the node is stalled"}}) if {
	data.nodes[request.object.target.name].closed
} else := review({"allowed": true})
