package etcdbackend

import (
	"context"
	"fmt"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/anylock/anylock/backend"
)

func (s *store) Check(ctx context.Context) (warnings []backend.Warning, err error) {
	var reply *pb.AlarmResponse
	err = s.router.call(ctx, repeatable, func(ctx context.Context, cn *conn) (err error) {
		reply, err = pb.NewMaintenanceClient(cn.grpc).Alarm(ctx, &pb.AlarmRequest{Action: pb.AlarmRequest_GET})
		return err
	})
	if is(err, rpctypes.ErrPermissionDenied) {
		return []backend.Warning{{
			Problem: "this user may not read the cluster's alarms",
			Fix:     "run the check once as a user with the root role",
		}}, nil
	}
	for _, alarm := range reply.GetAlarms() {
		warnings = append(warnings, alarmWarning(alarm))
	}
	return warnings, err
}

func alarmWarning(alarm *pb.AlarmMember) backend.Warning {
	w := backend.Warning{
		Problem: fmt.Sprintf("member %x has raised the alarm %s, so it refuses new locks", alarm.MemberID, alarm.Alarm),
		Fix:     "replace that member, then run etcdctl alarm disarm",
	}
	if alarm.Alarm == pb.AlarmType_NOSPACE {
		w.Fix = "compact and defragment, run etcdctl alarm disarm, and set --auto-compaction-retention"
	}
	return w
}
