package graph

import "github.com/tflrun/tflrun/ops"

// jobInterceptor is an ops.Runtime that reports each job instead of running it.
type jobInterceptor struct {
	ops.Runtime
	report func(job *ops.Job)
}

func (i jobInterceptor) Run(_ *ops.Frame, job *ops.Job) error {
	i.report(job)
	return nil
}

// InterceptJobs makes later invocations pass each job to report instead of the thread pool.
func (in *Instance) InterceptJobs(report func(job *ops.Job)) {
	for i := range in.boundNodes {
		frame := &in.boundNodes[i].frame
		frame.Runtime = jobInterceptor{Runtime: frame.Runtime, report: report}
	}
}
