local SCARCE_NODES = "gpu1,big1"

local function lists(names, wanted)
  return ("," .. (names or "") .. ","):find("," .. wanted .. ",", 1, true) ~= nil
end

local function refuse_exclusive()
  slurm.user_msg("--exclusive is not allowed in partition gpu; ask for GPUs with --gpus")
  return ESLURM_NOT_SUPPORTED
end

function slurm_job_submit(job_desc, part_list, submit_uid)
  if job_desc.shared ~= 0 then
    return slurm.SUCCESS
  end
  if lists(job_desc.partition, "gpu") then
    return refuse_exclusive()
  end
  job_desc.exc_nodes = job_desc.exc_nodes and job_desc.exc_nodes .. "," .. SCARCE_NODES or SCARCE_NODES
  slurm.user_msg("an exclusive job stays off %s", SCARCE_NODES)
  return slurm.SUCCESS
end

-- Without this, a user could submit elsewhere and then move the job.
function slurm_job_modify(job_desc, job_rec, part_list, modify_uid)
  if job_desc.exclusive or job_rec.exclusive then
    if lists(job_desc.partition or job_rec.partition, "gpu") then
      return refuse_exclusive()
    end
    if job_desc.exclusive or job_desc.exc_nodes then
      local excluded = job_desc.exc_nodes or job_rec.exc_nodes or ""
      job_desc.exc_nodes = excluded == "" and SCARCE_NODES or excluded .. "," .. SCARCE_NODES
    end
  end
  return slurm.SUCCESS
end
