---
# Each host has the name here that it is to have in the cluster.
muster_replicas:
  hosts:
    head[1:3]:
muster_logins:
  hosts:
    front:
muster_nodes:
  hosts:
    n[1:2]:
all:
  vars:
    muster_cluster: lab
