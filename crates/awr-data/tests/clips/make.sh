#!/usr/bin/env bash
# Makes the test clips. Each frame shows its own number as eight black or white bars, lowest bit first,
# above a moving pattern.
set -euo pipefail
cd "$(dirname "$0")"

clip() {
  local name=$1 frames=$2 retime=$3
  shift 3
  local bars="if(lt(Y,32), 16+219*mod(floor(N/pow(2,floor(X/8))),2), 128+60*sin((X+2*Y+N)/9))"
  ffmpeg -nostdin -v error -y -f lavfi -i "color=size=64x48:rate=30,geq=lum='$bars':cb=128:cr=128,$retime" \
    -frames:v "$frames" -vsync passthrough -pix_fmt yuv420p "$@" "$name.mp4"
}

av1=(-c:v libaom-av1 -usage realtime -cpu-used 8 -crf 50)
h264=(-c:v libx264 -crf 35 -g 12 -bf 3 -sc_threshold 0)
clip av1 120 null "${av1[@]}" -g 2 -movflags faststart
clip av1-30 30 null "${av1[@]}" -g 2
clip av1-444 30 null "${av1[@]}" -g 12 -pix_fmt yuv444p
clip av1-late 60 "setpts='(N+gte(N,30)*59970)/30/TB'" "${av1[@]}" -g 10
clip h264 120 null "${h264[@]}" -x264-params b-adapt=0
clip h264-open-gop 30 null "${h264[@]}" -x264-params b-adapt=0:open-gop=1
clip h264-fragmented 30 null "${h264[@]}" -movflags frag_keyframe+empty_moov
clip hevc 120 null -c:v libx265 -crf 35 -x265-params keyint=12:b-adapt=0:scenecut=0:info=0:log-level=none
clip hevc-10-bit 30 null -c:v libx265 -crf 35 -pix_fmt yuv420p10le -x265-params keyint=12:info=0:log-level=none
clip mpeg4 30 null -c:v mpeg4 -q:v 20 -g 12 -bf 2
ffmpeg -nostdin -v error -y -ss 3.15 -i h264.mp4 -c copy h264-from-95.mp4

# Frames 20 to 39 are black, and frames 70 to 89 repeat frame 70.
faults="drawbox=t=fill:c=black:enable='between(n,20,39)',split[a][b];[a][b]freezeframes=first=70:last=89:replace=70"
clip av1-faults 120 "$faults" "${av1[@]}" -g 2
clip h264-faults 120 "$faults" -c:v libx264 -crf 28 -sc_threshold 0
clip h264-frozen 120 "loop=-1:1:77,trim=start_frame=77,setpts=N/30/TB" -c:v libx264 -crf 28
clip h264-flipped 30 hflip "${h264[@]}"
clip h264-cropped 30 crop=56:42,scale=64:48 "${h264[@]}"
# As LeRobot appends an episode, which puts the parameter sets before each key frame.
printf "file 'file:%s'\n" "$PWD/h264-open-gop.mp4"{,} | ffmpeg -v error -y -f concat -safe 0 -protocol_whitelist file,pipe -i - -c copy h264-twice.mp4
ffmpeg -nostdin -v error -y -i h264-open-gop.mp4 -c copy -f matroska matroska.mp4
ffmpeg -nostdin -v error -y -i h264-open-gop.mp4 -c copy -colorspace bt709 -color_primaries bt709 -color_trc bt709 -color_range pc h264-colr.mp4
